"""Hooks that PyInstaller finds through an entry point."""

import os
from typing import List


def hook_folders() -> List[str]:
    return [os.path.dirname(__file__)]
