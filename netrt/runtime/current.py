"""The named workspaces, and the current one that module-level functions act on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from netrt.errors import Error, did_you_mean
from netrt.runtime.workspace import Workspace


class _Workspaces:
    def __init__(self) -> None:
        self.name, self.current = "default", Workspace()
        self.named = {self.name: self.current}

    def switch(self, name: str, create_if_missing: bool) -> None:
        if name not in self.named:
            if not create_if_missing:
                raise Error(f"there is no workspace {name!r}{did_you_mean(name, self.named)}")
            self.named[name] = Workspace()
        self.name, self.current = name, self.named[name]

    @contextmanager
    def using(self, workspace: Workspace | str) -> Iterator[None]:
        before = self.name, self.current
        if isinstance(workspace, Workspace):
            self.current = workspace
        else:
            self.switch(workspace, create_if_missing=True)
        try:
            yield
        finally:
            self.name, self.current = before


WORKSPACES = _Workspaces()


def current_workspace() -> Workspace:
    return WORKSPACES.current


def GlobalInit(args: Sequence[str]) -> None:
    """Accept Caffe2's start-up flags. They concern its logging and threads, so none is read."""
