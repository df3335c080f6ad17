"""`completion`."""

from typing import Literal

from midwatch.cli import application

# cyclopts only defines its function, which zsh would not call from a file named _midwatch.
_ZSH_ENDING = """\
compdef _cyclopts_midwatch midwatch
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _cyclopts_midwatch "$@"; fi
"""


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and flags. Write it again after an upgrade.

    Parameters
    ----------
    shell
        The script goes where that shell looks for them; for zsh, in a folder of $fpath.

    Examples
    --------
    midwatch completion bash > ~/.local/share/bash-completion/completions/midwatch
    midwatch completion zsh > ~/.zfunc/_midwatch
    midwatch completion fish > ~/.config/fish/completions/midwatch.fish
    """
    script = application([]).generate_completion(shell=shell)
    print(script.rstrip(), _ZSH_ENDING * (shell == "zsh"), sep="\n", end="")
