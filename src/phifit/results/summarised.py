"""How every kind of result shows itself in a terminal and in a notebook."""


class Summarised:
    """Prints as its summary. The display code is loaded only then."""

    def __repr__(self) -> str:
        from phifit.display.text.summary import summary_text

        return summary_text(self)

    def _repr_html_(self) -> str:
        from phifit.display.text.summary import summary_html

        return summary_html(self)
