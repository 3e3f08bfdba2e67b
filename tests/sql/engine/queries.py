"""Random queries."""


class Queries:
    """Writes what both GoogleSQL and SQLite accept, and mean alike."""

    def __init__(self, random):
        self.random, self.aliases = random, 0

    def column(self, aliases):
        return f"{self.random.choice(aliases)}.{self.random.choice(['id', 'a', 'b'])}"

    def number(self, aliases):
        first, second = self.column(aliases), self.column(aliases)
        computed = [f"{first} + 1", f"COALESCE({first}, {second})", f"NULLIF({first} - 1, {second})"]
        return self.random.choice([first] * 6 + [str(self.random.randrange(4))] * 3 + computed)

    def condition(self, aliases, depth):
        random = self.random
        column, number = self.column(aliases), self.number(aliases)
        match random.randrange(10 if depth else 4):
            case 0 | 1:
                return f"{column} {random.choice(['=', '=', '=', 'IS NOT DISTINCT FROM'])} {number}"
            case 2:
                between = f"BETWEEN {self.number(aliases)} AND"
                return f"{column} {random.choice(['<', '>=', '!=', between])} {number}"
            case 3:
                return f"{column} IS {random.choice(['', 'NOT '])}NULL"
            case 4 | 5:
                operator = random.choice(("AND", "OR", "AND NOT"))
                return f"({self.condition(aliases, depth - 1)} {operator} {self.condition(aliases, depth - 1)})"
            case 6:
                shared = f"{column} = {number} AND " * random.randrange(2)
                arms = [f"{shared}{self.condition(aliases, 0)} AND {self.condition(aliases, 0)}" for _ in "ab"]
                return f"({' OR '.join(arms)})"
        source, inner = self.source(int(random.random() < 0.3))
        rest = f"FROM {source} WHERE {self.condition(inner + aliases * random.randrange(2), depth - 1)}"
        return random.choice(
            (
                f"{random.choice(['', 'NOT '])}EXISTS (SELECT 1 {rest} AND {self.number(inner)} = {column})",
                f"{column} {random.choice(['', 'NOT '])}IN (SELECT {self.number(inner)} {rest})",
                f"{column} IN (SELECT {self.column(inner)} {rest} AND {self.column(inner)} = {self.column(aliases)})",
                f"{column} <= (SELECT {random.choice(['MAX', 'COUNT'])}({self.column(inner)}) {rest})",
            )
        )

    def source(self, joins, depth=0):
        self.aliases += 1
        alias = f"r{self.aliases}"
        table = f"({self.select(depth - 1)})" if depth and self.random.random() < 0.3 else self.random.choice("tuw")
        if not joins:
            return f"{table} AS {alias}", [alias]
        left, aliases = self.source(joins - 1, depth)
        on = [f"{self.column([alias])} = {self.number(aliases)}" for _ in range(self.random.choice((0, 1, 1, 2)))]
        if on and self.random.random() < 0.2:
            on = [f"({on[0]} OR {self.column([alias])} = {self.column(aliases)} AND {self.condition(aliases, 0)})"]
        on += [self.condition([*aliases, alias], 0)] * (not on or self.random.random() < 0.3)
        kind = self.random.choice(("INNER", "INNER", "INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL"))
        return f"{left} {kind} JOIN {table} AS {alias} ON {' AND '.join(on)}", [*aliases, alias]

    def select(self, depth):
        random = self.random
        source, aliases = self.source(random.randrange(2 + 2 * depth), depth)
        first, second, third = self.column(aliases), self.number(aliases), self.number(aliases)
        rest = f"FROM {source}" + f" WHERE {self.condition(aliases, 1 + depth)}" * (random.random() < 0.7)
        plain = f"{first} AS id, {second} AS a, {third} AS b {rest}"
        return random.choice(
            (
                f"SELECT {plain}",
                f"SELECT DISTINCT {plain}",
                f"SELECT {plain} ORDER BY 1 DESC, 2, 3 LIMIT 6",
                f"SELECT {plain} UNION ALL SELECT id, a, b FROM u",
                f"SELECT {first} AS id, SUM({second}) AS a, COUNT(DISTINCT {third}) AS b {rest} GROUP BY {first}",
                f"SELECT {first} AS id, COUNT(DISTINCT {third}) AS a, 0 AS b {rest} GROUP BY {first}",
                f"SELECT {random.choice(['MIN', 'MAX'])}({first}) AS id, 1 AS a, 2 AS b {rest}",
            )
        )
