"""A web service whose random forest stops after the trees that a digit needs.

It begins with no rule, and its workers share one store. `drive_service.py` starts it as
`ETCSTAT_STORE=audits.db uvicorn service:app --workers 2` does, and sends it requests.
"""

import asyncio
import logging
import os
from contextlib import asynccontextmanager
from typing import Annotated

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel, Field
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import etcstat

N_TRAINING, TREES_PER_STEP, UPDATE_SECONDS = 800, 5, 2

images, digits = load_digits(return_X_y=True)
forest = RandomForestClassifier(60, random_state=0).fit(images[:N_TRAINING], digits[:N_TRAINING])
live = etcstat.Deployment(os.environ["ETCSTAT_STORE"], model="forest-60", alpha=0.05, delta=0.05)


def steps(pixels: list[float]):
    """After every five trees: the lead of the likeliest digit, and that digit."""
    row, votes = np.array([pixels], np.float32), np.zeros(10)
    for count, tree in enumerate(forest.estimators_, start=1):
        votes += tree.predict_proba(row, check_input=False)[0]
        if count % TREES_PER_STEP == 0:
            yield etcstat.scores.margin(votes / count), int(votes.argmax())


async def keep_updating() -> None:
    """Each worker may do this, since updates take turns. A scheduled job would do as well."""
    while True:
        try:
            if await asyncio.to_thread(live.update):
                logging.warning("%s", live)
        except ConnectionError as error:
            logging.warning("%s", error)
        await asyncio.sleep(UPDATE_SECONDS)


@asynccontextmanager
async def lifespan(app: FastAPI):
    updates = asyncio.create_task(keep_updating())
    yield
    updates.cancel()


app = FastAPI(lifespan=lifespan)


class Image(BaseModel):
    id: str
    pixels: Annotated[list[float], Field(min_length=64, max_length=64)]


@app.post("/digit")
def digit(image: Image) -> dict[str, int]:
    served = live.run(steps(image.pixels), id=image.id)
    trees = served.step * TREES_PER_STEP
    return {"digit": served.prediction, "trees": trees, "worker": os.getpid()}
