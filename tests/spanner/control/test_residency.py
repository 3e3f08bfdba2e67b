"""The residency report, against the bytes in the stores' files."""

import pytest
from typer.testing import CliRunner

import placemat
from placemat.cli import app
from placemat.runtime.errors import NotFound
from tests.spanner.world import MANAGED_ROOT, PLACEMENTS, World, write

HOMES = {"default": "default", "eu": "europe", "apac": "asia"}
TEXT = "STRING(MAX)"
CLINIC = [
    *PLACEMENTS,
    MANAGED_ROOT,
    f"CREATE TABLE Insurer (insurer {TEXT} NOT NULL, address {TEXT}) PRIMARY KEY (insurer)",
    f"""CREATE TABLE Patient (
          patient {TEXT} NOT NULL, email {TEXT}, name {TEXT}, town {TEXT}, allergy {TEXT}, history {TEXT},
          insurer {TEXT}, home {TEXT} NOT NULL PLACEMENT KEY,
          CONSTRAINT Insured FOREIGN KEY (insurer) REFERENCES Insurer (insurer)
        ) PRIMARY KEY (patient)""",
    "CREATE UNIQUE INDEX ByEmail ON Patient (email) STORING (name)",
    "CREATE INDEX ByTown ON Patient (home, town) STORING (allergy), INTERLEAVE IN Places",
    # These two have keys that leave only by a child's index, and only by a routing entry.
    f"CREATE TABLE Ward (ward {TEXT} NOT NULL, home {TEXT} NOT NULL PLACEMENT KEY) PRIMARY KEY (ward)",
    f"""CREATE TABLE Bed (ward {TEXT} NOT NULL, bed {TEXT} NOT NULL, tag {TEXT}, chart {TEXT})
        PRIMARY KEY (ward, bed), INTERLEAVE IN PARENT Ward""",
    "CREATE INDEX ByTag ON Bed (tag)",
    "CREATE INDEX ByChart ON Bed (ward, chart), INTERLEAVE IN Ward",
    f"CREATE TABLE Donor (donor {TEXT} NOT NULL, home {TEXT} NOT NULL PLACEMENT KEY) PRIMARY KEY (donor)",
]
COLUMNS = {
    "Insurer": "insurer address",
    "Patient": "patient email name town allergy history insurer home",
    "Ward": "ward home",
    "Bed": "ward bed tag chart",
    "Donor": "donor home",
}


def marker(column, home):
    return home if column == "home" else f"<{column} of {home}>"


@pytest.mark.parametrize("per_placement_routing", [True, False])
def test_each_value_is_in_just_the_files_that_the_report_names(tmp_path, per_placement_routing):
    def partitions_holding(text):
        files = [path.name for path in tmp_path.iterdir() if text.encode() in path.read_bytes()]
        return {name.split("-")[2] if name.startswith("spanner-") else name for name in files}

    with placemat.Server(tmp_path) as server:
        routing = f"ALTER DATABASE d SET OPTIONS (per_placement_routing_metadata = {per_placement_routing})"
        database = World().database(routing, *CLINIC)
        for table, columns in COLUMNS.items():
            write(database, "insert", table, columns, *[[marker(c, home) for c in columns.split()] for home in HOMES])
        # A placement's name is in the schema too, so finding it proves nothing.
        report = [column for column in server.residency("db-1") if column.table in COLUMNS and column.column != "home"]
        assert len(report) == 15
        for column in report:
            found = {own: partitions_holding(marker(column.column, home)) for home, own in HOMES.items()}
            if column.name == "Insurer.insurer":
                continue  # Patients repeat its values.
            assert set().union(*found.values()) == {each for copy in column.copies for each in copy.partitions}
            for own, holders in found.items():
                elsewhere = {"default"} if column.leaves_placement else set()
                assert holders == ({"default"} if column.table == "Insurer" else {own} | elsewhere), column.name

    leaving = {column.name for column in report if column.leaves_placement}
    assert ("Donor.donor" in leaving) is not per_placement_routing
    assert leaving - {"Donor.donor"} == {
        *(f"Patient.{name}" for name in ("patient", "email", "name", "insurer")),
        *("Ward.ward", "Bed.ward", "Bed.bed", "Bed.tag"),
    }


def test_each_copy_says_what_makes_it(server, world):
    report = {column.name: column.copies for column in server.residency(world.database(*CLINIC).name)}

    def ways(name):
        return [(copy.through, copy.index, copy.leaves_placement) for copy in report[name][1:]]

    assert {copies[0].through for copies in report.values()} == {"row"}
    assert ways("Patient.history") == []
    assert ways("Patient.name") == [("stored column", "ByEmail", True)]
    assert ways("Patient.allergy") == [("stored column", "ByTown", False)]
    assert ways("Patient.town") == [("remote index", "ByTown", False)]
    assert [(through, leaves) for through, _, leaves in ways("Patient.insurer")] == [("foreign-key index", True)]
    assert ways("Ward.ward") == [
        ("routing key", "", False),
        ("global index", "ByTag", True),
        ("local index", "ByChart", False),
    ]
    with pytest.raises(NotFound, match="There is no Spanner database 'absent'"):
        server.residency("absent")


def test_the_command_prints_a_table_and_can_fail_a_build(world):
    database = world.database(*PLACEMENTS, CLINIC[-1])

    def run(*options):
        result = CliRunner().invoke(app, ["residency", database.name, *options], catch_exceptions=False)
        return result.exit_code, result.output.splitlines()

    assert (run("--strict")[0], run()[1][-1]) == (0, "No data leaves its placement.")
    database.update_ddl(["CREATE INDEX ByDonor ON Donor (donor DESC)"]).result()
    assert run("--strict")[0] == 1
    assert run() == (
        0,
        [
            "COLUMN       THROUGH               PARTITIONS",
            "Donor.donor  row                   asia,default,europe",
            "             routing key           asia,default,europe",
            "             global index ByDonor  default              leaves its placement",
            "Donor.home   row                   asia,default,europe",
            "             routing key           asia,default,europe",
            "",
            "Copied out of their placement: Donor.donor.",
        ],
    )
