"""Give the agents a tool of your own, and ask a question that needs it.

python examples/custom_tool.py MODEL DOCUMENTS "In which time zone is the airport OSL?"
"""

import sys

import airportsdata

import rowcall

AIRPORTS = airportsdata.load("IATA")


def airport(code: str) -> rowcall.Page:
    """Look up an airport by its three-letter IATA code."""
    found = AIRPORTS.get(code.upper())
    if found is None:
        raise rowcall.ToolError(f"no airport has the code {code}")  # the model is told, and goes on
    return rowcall.Page(found["name"], f"IATA: {found['iata']}\nCity: {found['city']}\nTime zone: {found['tz']}")


if __name__ == "__main__":
    model, documents, question = sys.argv[1:]
    settings = {"agents.system": "react", "agents.tools": [{"function": f"{__file__}:airport", "roles": ["solver"]}]}
    for row in rowcall.ask(question, model, docs=documents, overrides=settings).rows:
        print(*(f"{cell.value} [{cell.source}]" for cell in row.values()), sep=" | ")
