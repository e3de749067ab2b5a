#!/usr/bin/env python3
"""Times the CLI on a large table: large_table.py PATH_TO_DYNAMO_LIMIT ENTITIES

It starts `dynamo-limit local`, imports the entities, and writes their buckets and usage straight to the table.
"""

import http.client
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

Item = dict[str, dict[str, str]]

binary, entities = os.path.abspath(sys.argv[1]), int(sys.argv[2])
now = int(time.time())
hour, midnight = now // 3600 * 3600, (now // 86400 + 1) * 86400


def entity(number: int) -> str:
    """One in a hundred is an organisation, which follows its 99 keys."""
    return f"org-{number // 100}" if number % 100 == 99 else f"key:{number:020}"


def write_customers(path: str) -> None:
    with open(path, "w") as file:
        file.write("id,parent,name,tier,metadata.crm\n")
        for number in range(entities):
            parent = "" if number % 100 == 99 else f"org-{number // 100}"
            file.write(f"{entity(number)},{parent},Customer {number},pro,{number}\n")


def bucket(number: int) -> Item:
    quota = {f"d:daily:{midnight}": {"N": str(number % 1000)}, "epoch": {"N": "1"}, "ttl": {"N": str(midnight + 86400)}}
    return {"pk": {"S": f"default#b#{entity(number)}#api"}, "sk": {"S": "bucket"}, **quota}


def unregistered_bucket(number: int) -> Item:
    return {**bucket(number), "l:daily": {"S": "1000 day 1000 daily"}}


def usage(number: int) -> Item:
    counts = {"requests": number % 1000, "refusals": number % 7, "u:tokens": 500 * number, "ttl": midnight + 86400}
    key = {"pk": {"S": f"default#u#{entity(number)}#0"}, "sk": {"S": f"{hour:012}#api"}}
    return {**key, **{name: {"N": str(count)} for name, count in counts.items()}}


def put(items: Iterator[Item]) -> None:
    connection = http.client.HTTPConnection(endpoint.removeprefix("http://"))
    while batch := list(itertools.islice(items, 100)):
        puts = [{"Put": {"TableName": "rate-limits", "Item": {**item, "v": {"N": "1"}}}} for item in batch]
        headers = {"x-amz-target": "DynamoDB_20120810.TransactWriteItems"}
        connection.request("POST", "/", json.dumps({"TransactItems": puts}), headers)
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        reply.read()


def measure(command: str) -> None:
    with open("output", "w") as output:
        began = time.monotonic()
        child = subprocess.Popen([binary, "--endpoint-url", endpoint, *command.split()], stdout=output, env=environment)
        _, status, used = os.wait4(child.pid, 0)
    assert status == 0, command
    wall, cpu, lines = time.monotonic() - began, used.ru_utime + used.ru_stime, sum(1 for _ in open("output"))
    print(f"{command:50} {wall:7.1f} s {cpu:7.1f} s CPU {used.ru_maxrss / 1024:5.0f} MB {lines:8} lines", flush=True)


environment = {"AWS_EC2_METADATA_DISABLED": "true"}
server = subprocess.Popen([binary, "local", "--port", "0"], stdout=subprocess.PIPE, text=True, env=environment)
try:
    assert server.stdout
    endpoint = next(word for word in server.stdout.readline().split() if word.startswith("http://127.0.0.1:"))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_customers("customers.csv")
        measure("tier set pro daily=1000/day")
        measure("entity import customers.csv --yes")
        measure("entity import customers.csv --dry-run")
        put(map(bucket, range(entities)))
        put(map(usage, range(entities)))
        for command in [
            "entity export",
            "entity list",
            "report top --by tokens",
            "report budgets",
            "report statement org-0",
            "why org-0",
            "limits set org-0 rpm=5/s",
        ]:
            measure(command)
        put(map(unregistered_bucket, range(entities, 2 * entities)))
        measure("capacity -r api")
        measure("capacity -r api --json")
        measure("entity delete org-0 --recursive --purge --yes")
finally:
    server.terminate()
