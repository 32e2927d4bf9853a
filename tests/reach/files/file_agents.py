import asyncio
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import BaseModel

from reach import Agent, Context, File, tool


class Report(BaseModel):
    pages: list[File]


class Clerk(Agent):
    name = "clerk"
    may_call = ["remote", "receive"]

    @tool
    def shout(self, doc: File) -> File:
        return File.upload(doc.read().upper(), name=f"loud-{doc.name}")

    @tool
    async def unzip(self, archives: list[File]) -> Report:
        await asyncio.sleep(0)
        with archives[0].open() as opened, zipfile.ZipFile(opened) as archive:
            return Report(pages=[File.upload(archive.open(name), name) for name in archive.namelist()])

    @tool
    def thread(self) -> dict:
        with ThreadPoolExecutor(1) as threads:
            return {"made": threads.submit(File.upload, b"from a thread").result()}

    @tool
    def peek(self, file_id: str) -> str:
        return File({"$file": file_id}).read().decode()

    @tool
    def pass_on(self, doc: File, ctx: Context) -> dict:
        made = File(ctx.call("remote", {"do": "upload", "doc": doc}))
        return {"made": made, "text": made.read().decode()}

    @tool
    def receive(self, ctx: Context, nested: str = "") -> list:
        if nested == "tool":
            return ctx.call("receive", metadata={"via": "clerk"})
        doc = ctx.call(None, steps=[{"id": "doc", "wait_for": "doc"}]) if nested else ctx.wait_for("doc")
        return [File(doc).read().decode(), doc]

    @tool
    def break_store(self, records: str) -> File:
        made = File.upload(b"just in time")
        Path(records).rename(f"{records}.away")
        Path(records).symlink_to(records)
        return made

    @tool
    def ping(self) -> str:
        return "pong"


class Served(Clerk):
    name = "served"
