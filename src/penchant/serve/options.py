"""How a server is set up."""

from dataclasses import dataclass, field
from ipaddress import ip_address

from penchant.errors import SettingError, check_count

TOKEN_VARIABLE = "PENCHANT_TOKEN"


def is_loopback(host: str) -> bool:
    """No name is looked up, since whoever owns one can point it anywhere."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Options:
    model_file: str
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    deny: str | None = None
    reveal_histories: bool | None = None
    min_users: int = 3
    keep_alive: int = 75
    """Longer than load balancers keep an idle connection, or they would send a request just as it is closed."""
    events: str | None = field(default=None, repr=False)
    update_every: float | None = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_count("--workers", self.workers)
        check_count("--min-users", self.min_users, least=0)
        check_count("--keep-alive", self.keep_alive)
        if self.update_every is not None and not self.events:
            raise SettingError("--update-every takes in the events of a store. Name one with --events.")
        if not 0 <= self.port < 1 << 16:
            raise SettingError(f"--port must be from 0 to 65535, not {self.port}.")
        if not self.token and not is_loopback(self.host):
            raise SettingError(
                f"Others can reach {self.host or 'every address'}, so it needs a token. "
                f"Set {TOKEN_VARIABLE} in the environment to a long random text."
            )
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise SettingError(f"{TOKEN_VARIABLE} must be printable ASCII, to travel in a header.")

    @property
    def reveals(self) -> bool:
        """Whether requests that show what a stored user did are answered."""
        return is_loopback(self.host) if self.reveal_histories is None else self.reveal_histories
