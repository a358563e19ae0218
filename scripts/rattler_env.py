"""Usage: rattler_env.py PREFIX SPEC...

Installs conda-forge packages with py-rattler, for a machine that has no conda installer.
"""

import asyncio
import sys

import rattler


async def create(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
