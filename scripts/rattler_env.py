"""Usage: rattler_env.py PREFIX [--no-deps] SPEC...

Installs conda-forge packages with py-rattler, for a machine that has no conda installer.
"""

import asyncio
import os
import re
import sys

import rattler


async def create(prefix: str, arguments: list[str]) -> None:
    specs = [argument for argument in arguments if argument != "--no-deps"]
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    if "--no-deps" in arguments:
        names = {re.split("[ =]", spec)[0] for spec in specs}
        records = [record for record in records if record.name.normalized in names]
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    # A thread of rattler's may still want the interpreter, and would abort it as it shuts down.
    os._exit(0)
