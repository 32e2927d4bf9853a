"""Routes for operating the fleet."""

from fastapi import APIRouter

router = APIRouter(tags=["operating"])
