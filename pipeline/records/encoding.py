"""How a table's columns become a model's arguments. It is learnt from the training rows alone."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # "number", "date" or "category"
    levels: tuple[str, ...] = ()  # a category's labels, in the order of their codes
    # The defaults are those of format 1, which stored none of these.
    version: int = 1  # of the reading rules; 1 ignores the case of labels and checks no unit
    unit: str = ""  # a currency sign, "%" if 12% is 12, or "fraction" if it is 0.12
    magnitude: float = 0.0  # the largest absolute value, if the column has a unit
    first_year: int | None = 1969  # of the 100 years that a two-digit year can mean

    @classmethod
    def create(cls, name: str, kind: str) -> "Column":
        return cls(name, kind, version=2, first_year=None)


@dataclass(frozen=True, kw_only=True)
class Style:
    """A file's conventions. None where neither a setting nor a cell determines one."""

    decimal: str | None = None  # "point" or "comma"
    date_order: str | None = None  # "day_first", "month_first" or "year_first"
    first_year: int | None = None
    separator: str | None = None
    encoding: str = "utf-8"
    missing: tuple[str, ...] | None = None  # the cells that mean a missing value


@dataclass(frozen=True, kw_only=True)
class Encoding:
    features: tuple[Column, ...]
    target: Column
    target_type: str  # "number", "count", "binary" or "class"
    group: Column | None = None
    named: dict[str, str] = field(default_factory=dict)  # by argument, the column that a model takes alone
    aliases: dict[str, str] = field(default_factory=dict)  # a model's own names for "x" and "y"
    style: Style = Style()  # of the training file

    @property
    def inputs(self) -> tuple[Column, ...]:
        """The columns that a prediction needs."""
        return (*self.features, self.group) if self.group else self.features

    @property
    def target_arguments(self) -> set[str]:
        named = (key for key, column in self.named.items() if column == self.target.name)
        return {"y", *named, *(key for key, usual in self.aliases.items() if usual == "y")}

    @property
    def labels(self) -> set[str]:
        return {level for column in (*self.inputs, self.target) for level in column.levels}

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Of x's columns. A category has an indicator for each level but its first."""
        names = []
        for column in self.features:
            indicators = [f"{column.name}={level}" for level in column.levels[1:]]
            names += indicators if column.kind == "category" else [column.name]
        # The level "b" of a column "a" and a column "a=b" give the same name.
        unique: dict[str, None] = {}
        for name in names:
            candidate, number = name, 1
            while candidate in unique:
                candidate = f"{name} ({(number := number + 1)})"
            unique[candidate] = None
        return tuple(unique)
