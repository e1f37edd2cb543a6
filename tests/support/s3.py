"""moto's server. Endpoint, region and keys are always given, so no other host is asked."""

import itertools
import os

import boto3
import zarr
from stores import put

from ooc.storage.formats import open_store

numbers = itertools.count()


def isolated(environment):
    """Without the user's AWS settings and proxies."""
    kept = {
        name: value
        for name, value in environment.items()
        if not (name.startswith("AWS_") or name.lower().endswith("_proxy"))
    }
    return kept | {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull}


class Bucket:
    def __init__(self, options):
        self.options, self.name = options, f"bucket-{next(numbers)}"
        self.url = f"s3://{self.name}/a.zarr"
        self.client = boto3.client(
            "s3",
            endpoint_url=options["endpoint_url"],
            region_name=options["region"],
            aws_access_key_id=options["key"],
            aws_secret_access_key=options["secret"],
        )
        self.client.create_bucket(Bucket=self.name)

    def put(self, values, write=put, **options):
        return write(self.url, values, storage_options=self.options, **options)

    def open(self, member=None):
        return open_store(self.url, member, storage_options=self.options)

    def keys(self):
        listed = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return [entry["Key"] for entry in listed]

    def download(self, folder):
        for key in self.keys():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            body = self.client.get_object(Bucket=self.name, Key=key)["Body"]
            (folder / key).write_bytes(body.read())
        return zarr.open(folder / "a.zarr", mode="r")
