import json


def records_in(folder):
    """The whole lines of a `usage_folder`, in the order of their times."""
    lines = (line for file in folder.glob("*.jsonl") for line in file.read_text().split("\n")[:-1])
    return sorted(map(json.loads, lines), key=lambda record: record["time"])
