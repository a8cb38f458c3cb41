"""Where a ledger is kept: in a file, or on a PostgreSQL server."""

from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import URL


@dataclass(frozen=True, repr=False)
class Server:
    url: URL
    folder: Path = field(compare=False)
    """The project's own, for the witness file."""

    def __repr__(self) -> str:
        url = self.url
        secret = [name for name in url.query if "password" in name.lower()]
        bare = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        return str(bare.set(query=url.difference_update_query(secret).query))


Place = Path | Server
