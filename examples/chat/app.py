"""The site's own server. It keeps the token, and gives the browser a ticket for each answer."""

import os
from pathlib import Path

import httpx
from dotenv import load_dotenv
from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse
from pydantic import BaseModel

load_dotenv(".reach/env")  # where `reach up` says which port its gateway has
app = FastAPI(openapi_url=None)
gateway = httpx.AsyncClient(
    base_url=os.environ.get("REACH_PUBLIC_URL", "http://127.0.0.1:8787"),
    headers={"Authorization": f"Bearer {os.environ['REACH_TOKEN']}"},
)


class Message(BaseModel):
    text: str
    #: A real site would take this from its own login.
    session: str


async def post(path: str, body: dict | None = None) -> dict:
    reply = await gateway.post(path, json=body)
    if reply.is_error:
        raise HTTPException(502, reply.json()["error"]["message"])
    return reply.json()


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/messages")
async def send(message: Message) -> dict:
    asked = {"capability": "chat.reply", "params": {"text": message.text}, "session_id": message.session}
    task = await post("/v1/tasks", asked)
    return await post(f"/v1/tasks/{task['task_id']}/ticket")
