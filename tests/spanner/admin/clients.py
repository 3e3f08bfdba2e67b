"""Google's admin clients, with shorthands for the calls that set a test up."""

import itertools

from google.cloud import spanner

_projects = itertools.count()


class Admin:
    """Talks to the server that the emulator variable names, in a project of its own unless given one."""

    def __init__(self, project=None):
        self.client = spanner.Client(project or f"project-{next(_projects)}")
        self.project = self.client.project_name
        self.instances = self.client.instance_admin_api
        self.databases = self.client.database_admin_api

    def config(self, config):
        return f"{self.project}/instanceConfigs/{config}"

    def instance(self, instance_id="main", config="nam3", **fields):
        instance = {"config": self.config(config), **fields}
        return self.instances.create_instance(parent=self.project, instance_id=instance_id, instance=instance).result()

    def partition(self, instance, partition_id="europe", config="regional-europe-west1", **fields):
        partition = {"config": self.config(config), **fields}
        request = {"parent": instance.name, "instance_partition_id": partition_id, "instance_partition": partition}
        return self.instances.create_instance_partition(request).result()

    def database(self, instance, database_id="shop", *statements, **fields):
        request = {"create_statement": f"CREATE DATABASE `{database_id}`", "extra_statements": statements, **fields}
        return self.databases.create_database({"parent": instance.name, **request}).result()

    def migrate(self, database, *statements, **fields):
        return self.databases.update_database_ddl({"database": database.name, "statements": statements, **fields})

    def ddl(self, database):
        """The first line of each statement, up to any bracket."""
        statements = self.databases.get_database_ddl(database=database.name).statements
        return [statement.split("(")[0].strip() for statement in statements]
