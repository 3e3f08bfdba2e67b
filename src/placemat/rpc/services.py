"""The full names of the gRPC services."""

BIGTABLE = "google.bigtable.v2.Bigtable"
TABLE_ADMIN = "google.bigtable.admin.v2.BigtableTableAdmin"
BIGTABLE_INSTANCE_ADMIN = "google.bigtable.admin.v2.BigtableInstanceAdmin"

SPANNER = "google.spanner.v1.Spanner"
DATABASE_ADMIN = "google.spanner.admin.database.v1.DatabaseAdmin"
SPANNER_INSTANCE_ADMIN = "google.spanner.admin.instance.v1.InstanceAdmin"

OPERATIONS = "google.longrunning.Operations"
HEALTH = "grpc.health.v1.Health"
