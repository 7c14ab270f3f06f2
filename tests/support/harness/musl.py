"""Programs that are linked to musl, as Alpine's are."""

from dataclasses import dataclass
from pathlib import Path

from . import supplies

# From 1.2.4 on, musl has no functions such as `open64`. 1.2.5 adds `statx`, `preadv2` and `pwritev2`.
VERSIONS = ["1.2.3", "1.2.5"]


@dataclass
class Musl:
    version: str
    loader: Path

    def build(self, source: str | Path, *flags: object) -> Path:
        """Compiles for the oldest version, and has the program run on this one."""
        root = supplies.fetch("musl")
        lib, headers = root / "usr/lib/x86_64-linux-musl", root / "usr/include/x86_64-linux-musl"
        compiler = "cc", "-nostdinc", "-nostdlib", f"-isystem{headers}", f"-L{lib}"
        libc = lib / "Scrt1.o", lib / "crti.o", f"-L{root}/lib/x86_64-linux-musl", "-l:libc.so", lib / "crtn.o"
        output = f"musl-{self.version}/{Path(source).stem}"
        return supplies.build(
            source, *flags, *libc, f"-Wl,-dynamic-linker,{self.loader}", output=output, compiler=compiler
        )


def release(version: str) -> Musl:
    oldest = supplies.fetch("musl")
    root = oldest if version == VERSIONS[0] else supplies.fetch(f"musl-{version}") / "usr"
    return Musl(version, root / "lib/ld-musl-x86_64.so.1")
