import json
import sys
from pathlib import Path

from midwatch.drill import runner, target

BOT = Path(__file__).with_name("bot.py")
ENV = 'BOT_API = "{telegram_url}/bot{telegram_token}"\nMODEL = "{model_url}"\nDATA = "{home}"\n'


def bot_file(folder, flaws="", more="", start=(sys.executable, str(BOT)), patience="5s"):
    file = folder / "bot.toml"
    file.write_text(
        f'start = {json.dumps(list(start))}\npatience = "{patience}"\n{more}\n'
        f'[env]\n{ENV}FLAWS = "{flaws}"\n'
    )
    return file


async def drill(file, *only, seed=0):
    """With the scenarios' own waits cut to a tenth."""
    quick = runner.Runner(seed, lambda *_: None, pace=0.1)
    card = await quick.run([target.load(str(file))], runner.chosen(only))
    return card.of(str(file))


def verdicts(results, verdict):
    return {name for name, scored in results.items() if scored.verdict == verdict}
