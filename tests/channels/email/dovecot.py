"""A real Dovecot on loopback, in a folder of its own. Any user name gives a fresh mailbox."""

import grp
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "correct-horse-battery"
_CONFIG = """
base_dir = {home}/run
state_dir = {home}/state
log_path = {home}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{home}/server.pem
ssl_key = <{home}/server.pem
disable_plaintext_auth = no
auth_failure_delay = 0
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
first_valid_gid = 0
mail_location = maildir:~/mail
mail_fsync = never
passdb {{
  driver = static
  args = password={password} nodelay=y
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={home}/users/%n
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


def program():
    return shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


class Dovecot:
    def __init__(self, certificate):
        # Dovecot will not read mail as root, and pytest's folders are closed to other users.
        user = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        self.home = home = Path(tempfile.mkdtemp(prefix="dovecot-"))
        home.chmod(0o755)
        (home / "users").mkdir()
        os.chown(home / "users", user.pw_uid, -1)
        certificate.private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
        anywhere = ("127.0.0.1", 0)
        with socket.create_server(anywhere) as one, socket.create_server(anywhere) as other:
            self.port, self.tls_port = one.getsockname()[1], other.getsockname()[1]
        names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name}
        (home / "conf").write_text(_CONFIG.format(**vars(self), **names, password=PASSWORD))
        self._process = subprocess.Popen([program(), "-F", "-c", home / "conf"])
        try:
            self._await_greeting()
        except BaseException:
            self.remove()
            raise

    def _await_greeting(self):
        deadline = time.monotonic() + 30
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                with socket.create_connection(("127.0.0.1", self.port), 10) as line:
                    if line.recv(4) == b"* OK":
                        return
            except OSError:
                time.sleep(0.02)
        log = self.home / "log"
        raise RuntimeError(f"Dovecot did not start: {log.read_text() if log.exists() else ''}")

    def remove(self):
        self._process.terminate()
        self._process.wait(30)
        shutil.rmtree(self.home, ignore_errors=True)
