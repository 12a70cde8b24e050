from netrt.errors import Error


class CannotStream(Error):
    def __init__(self, reason: str) -> None:
        super().__init__(f"the net cannot stream: {reason}")
