"""A wholesaler's database, and reports on it that both Spanner and SQLite can run."""

from random import Random

import apsw

from placemat.geo.ledger import Ledger
from placemat.spanner.query.statements import run_query
from placemat.spanner.query.tables import catalog_for
from tests.spanner.rig import Rig

TABLES = {
    "Zone": ("id, name STRING(MAX)", "id"),
    "Land": ("id, zone, name STRING(MAX)", "id"),
    "Maker": ("id, land, name STRING(MAX), balance FLOAT64", "id"),
    "Buyer": ("id, land, name STRING(MAX), trade STRING(MAX), balance FLOAT64", "id"),
    "Item": ("id, name STRING(MAX), brand, size", "id"),
    "Stock": ("item, maker, units, cost FLOAT64", "item, maker"),
    "Sale": ("id, buyer, day, urgency, total FLOAT64", "id"),
    "Line": ("id, n, item, maker, units, price FLOAT64, rebate FLOAT64, sent, due, mode STRING(MAX)", "id, n"),
}
INDEXES = ["CREATE INDEX SalesByBuyer ON Sale (buyer)", "CREATE INDEX LinesByItem ON Line (item, maker)"]
NET = "SUM(l.price * (1 - l.rebate))"
REPORTS = {
    "totals": f"""SELECT mode, SUM(units), {NET}, AVG(price), AVG(units), COUNT(*) FROM Line l WHERE sent < 2400
        GROUP BY mode ORDER BY mode""",
    "cheapest maker": """SELECT m.name, i.id FROM Item i, Maker m, Stock s, Land c, Zone z
        WHERE i.id = s.item AND m.id = s.maker AND i.size = 15 AND m.land = c.id AND c.zone = z.id AND z.name = 'z1'
        AND s.cost = (SELECT MIN(t.cost) FROM Stock t, Maker n, Land d, Zone y
            WHERE t.item = i.id AND n.id = t.maker AND n.land = d.id AND d.zone = y.id AND y.name = 'z1')
        ORDER BY m.balance DESC, i.id LIMIT 100""",
    "unsent": f"""SELECT s.id, {NET} AS net FROM Buyer b, Sale s, Line l
        WHERE b.trade = 't1' AND b.id = s.buyer AND l.id = s.id AND s.day < 1200 AND l.sent > 1200
        GROUP BY s.id ORDER BY net DESC, s.id LIMIT 10""",
    "late": """SELECT urgency, COUNT(*) FROM Sale s WHERE day BETWEEN 500 AND 590
        AND EXISTS (SELECT 1 FROM Line l WHERE l.id = s.id AND l.due < l.sent) GROUP BY urgency ORDER BY urgency""",
    "home trade": f"""SELECT c.name, {NET} FROM Buyer b, Sale s, Line l, Maker m, Land c, Zone z
        WHERE b.id = s.buyer AND l.id = s.id AND l.maker = m.id AND b.land = m.land AND m.land = c.id
        AND c.zone = z.id AND z.name = 'z2' AND s.day BETWEEN 700 AND 1065 GROUP BY c.name ORDER BY c.name""",
    "rebates": "SELECT SUM(price * rebate) FROM Line WHERE sent BETWEEN 700 AND 1065 AND rebate > 0.04 AND units < 24",
    "two lands": f"""SELECT c.name, d.name, {NET} FROM Maker m, Line l, Sale s, Buyer b, Land c, Land d
        WHERE m.id = l.maker AND s.id = l.id AND b.id = s.buyer AND m.land = c.id AND b.land = d.id
        AND ((c.name = 'c1' AND d.name = 'c2') OR (c.name = 'c2' AND d.name = 'c1')) GROUP BY 1, 2 ORDER BY 1, 2""",
    "profit": """SELECT c.name, SUM(l.price - t.cost * l.units) FROM Item i, Maker m, Line l, Stock t, Sale s, Land c
        WHERE m.id = l.maker AND t.maker = l.maker AND t.item = l.item AND i.id = l.item AND s.id = l.id
        AND m.land = c.id AND i.name LIKE '%17%' GROUP BY c.name ORDER BY c.name""",
    "sales per buyer": """SELECT n, COUNT(*) FROM (SELECT b.id, COUNT(s.id) AS n FROM Buyer b
        LEFT JOIN Sale s ON s.buyer = b.id AND s.urgency != 2 GROUP BY b.id) GROUP BY n ORDER BY n""",
    "makers per brand": """SELECT brand, COUNT(DISTINCT maker) FROM Stock s, Item i WHERE i.id = s.item AND size < 9
        AND maker NOT IN (SELECT id FROM Maker WHERE balance < 100) GROUP BY brand ORDER BY brand""",
    "small orders": """SELECT SUM(price) FROM Line l, Item i WHERE i.id = l.item AND brand = 3 AND size < 9
        AND units < (SELECT 0.4 * AVG(units) FROM Line WHERE item = i.id)""",
    "large orders": """SELECT b.name, s.id, SUM(units) FROM Buyer b, Sale s, Line l WHERE b.id = s.buyer AND s.id = l.id
        AND s.id IN (SELECT id FROM Line GROUP BY id HAVING SUM(units) > 250) GROUP BY 1, 2 ORDER BY 2""",
    "either brand": f"""SELECT {NET} FROM Line l, Item i WHERE (i.id = l.item AND brand = 1 AND units < 11 AND size < 6)
        OR (i.id = l.item AND brand = 2 AND units > 20 AND size < 11)""",
    "only one late": """SELECT m.name, COUNT(*) FROM Maker m, Line l, Sale s, Land c
        WHERE m.id = l.maker AND s.id = l.id AND s.urgency = 1 AND l.sent > l.due AND m.land = c.id AND c.name = 'c3'
        AND EXISTS (SELECT 1 FROM Line k WHERE k.id = l.id AND k.maker != l.maker)
        AND NOT EXISTS (SELECT 1 FROM Line j WHERE j.id = l.id AND j.maker != l.maker AND j.sent > j.due)
        GROUP BY m.name ORDER BY m.name""",
    "idle buyers": """SELECT land, COUNT(*) FROM Buyer b WHERE balance > (SELECT AVG(balance) FROM Buyer)
        AND NOT EXISTS (SELECT 1 FROM Sale WHERE buyer = b.id) GROUP BY land ORDER BY land""",
    "latest": "SELECT s.id, b.name FROM Sale s JOIN Buyer b ON b.id = s.buyer ORDER BY s.id DESC LIMIT 5",
    "one buyer's makers": """SELECT name FROM Buyer b WHERE id = 7 AND EXISTS
        (SELECT 1 FROM Sale s JOIN Line l ON l.id = s.id WHERE s.buyer = b.id AND l.maker = 3)""",
    "inner after all": "SELECT s.id, b.name FROM Sale s LEFT JOIN Buyer b ON b.id = s.buyer WHERE b.id = 7 ORDER BY 1",
    "either table": """SELECT name FROM (SELECT id, name FROM Buyer UNION ALL SELECT id, name FROM Item)
        WHERE id = 7 ORDER BY 1""",
    "latest lines": """SELECT s.id FROM Sale s JOIN Line l ON l.id = s.id JOIN Buyer b ON b.id = s.buyer
        ORDER BY s.id DESC LIMIT 1""",
    "latest of one buyer": """SELECT s.id FROM Sale s JOIN Buyer b ON b.id = s.buyer JOIN Land c ON c.id = b.land
        WHERE b.id = 7 ORDER BY s.id DESC LIMIT 10""",
    "makers of a day": """SELECT id FROM Maker m WHERE EXISTS
        (SELECT 1 FROM Sale s JOIN Line l ON l.id = s.id WHERE l.maker = m.id AND s.day < 20) ORDER BY id""",
    "buyers by rebates": """SELECT id, (SELECT COUNT(*) FROM Line l JOIN Item i ON i.id = l.item
        WHERE l.units = b.land AND i.size < 25) FROM Buyer b ORDER BY id""",
    "namesakes": """SELECT id, (SELECT COUNT(*) FROM Item i WHERE UPPER(SUBSTR(i.name, 6)) = UPPER(SUBSTR(b.name, 7)))
        FROM Buyer b ORDER BY id""",
    "near sales": """SELECT b.id, SUM(s.day) FROM Buyer b LEFT JOIN Sale s ON s.id BETWEEN b.id * 11 AND b.id * 11 + 2
        GROUP BY b.id ORDER BY b.id""",
    "rare items": """SELECT COUNT(*), SUM(price) FROM Line l JOIN Item i ON i.id = l.item
        WHERE i.name LIKE '%17%' AND i.size != i.brand""",
    "either way": """SELECT COUNT(*), SUM(s.id) FROM Sale s JOIN Item i ON s.day = i.size OR s.buyer = i.brand""",
    "null alike": """SELECT COUNT(*) FROM Sale s JOIN Item i
        ON NULLIF(s.day, 7) IS NOT DISTINCT FROM NULLIF(i.size, 3)""",
    "one buyer's neighbours": """SELECT m.id FROM Buyer b, Sale s, Maker m
        WHERE b.land = s.urgency AND s.urgency = m.id AND b.id = 7 AND m.name = 'nobody'""",
    "last sale": "SELECT MAX(id) FROM Sale",
    "one buyer": """SELECT i.name, l.units FROM Item i JOIN Line l ON l.item = i.id JOIN Sale s ON s.id = l.id
        WHERE s.buyer = 7 ORDER BY s.id, l.n""",
}


def make_rows(sales):
    random, makers, buyers, items = Random(1), max(sales // 150, 10), sales // 10, sales // 7
    pick, money = random.randrange, lambda: random.randrange(100_000) / 100
    days = [pick(2400) for _ in range(sales)]

    def line(sale, n):
        item, dates = pick(items), [days[sale] + pick(120), days[sale] + pick(120)]
        return sale, n, item, (item + pick(4)) % makers, pick(1, 51), money(), pick(11) / 100, *dates, f"m{pick(7)}"

    return {
        "Zone": [(n, f"z{n}") for n in range(5)],
        "Land": [(n, n % 5, f"c{n}") for n in range(25)],
        "Maker": [(n, n % 25, f"maker {n}", money()) for n in range(makers)],
        "Buyer": [(n, pick(25), f"buyer {n}", f"t{pick(5)}", money()) for n in range(buyers)],
        "Item": [(n, f"item {n}", pick(25), pick(50)) for n in range(items)],
        "Stock": [(n, (n + k) % makers, pick(9999), money()) for n in range(items) for k in range(4)],
        "Sale": [(n, pick(buyers * 2 // 3), days[n], pick(5), money()) for n in range(sales)],
        "Line": [line(sale, n) for sale in range(sales) for n in range(pick(1, 8))],
    }


class Trade(Rig):
    def __init__(self, sales):
        super().__init__()
        self.referee = apsw.Connection(":memory:")
        for name, rows in make_rows(sales).items():
            columns, key = TABLES[name]
            typed = ", ".join(each if " " in each else f"{each} INT64" for each in columns.split(", "))
            self.ddl(f"CREATE TABLE {name} ({typed}) PRIMARY KEY ({key})")
            self.referee.execute(f"CREATE TABLE {name} ({typed.replace('STRING(MAX)', 'TEXT')}, PRIMARY KEY ({key}))")
            self.referee.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", rows)
            for start in range(0, len(rows), 4000):
                self.put(*rows[start : start + 4000], table=name)
        self.ddl(*INDEXES)
        self.referee.execute("; ".join(INDEXES))
        self.database.statistics.settle()

    def prepare(self, sql):
        layout, edition = self.database.transactions.strong_snapshot().layout, self.database.statistics.edition()
        return self.database.engine.prepare(sql, catalog_for(layout, "us-east4", statistics=edition))

    def run(self, query):
        batches = run_query(query, [], self.database.transactions.strong_snapshot(), Ledger("us-east4"))
        return [row for batch in batches for row in batch]
