"""The server that a user of the first release would write: python fastapi_app.py MODEL PORT."""

import sys

import pandas as pd
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

import sqlrec

app, model = FastAPI(), sqlrec.load_model(sys.argv[1])


class Rows(BaseModel):
    instances: list[dict]


@app.get("/healthz")
def health() -> dict:
    return {}


@app.post("/v1/models/{name}:predict")
def predict(name: str, rows: Rows) -> dict:
    return {"predictions": model.predict(pd.DataFrame(rows.instances)).tolist()}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="error", access_log=False)
