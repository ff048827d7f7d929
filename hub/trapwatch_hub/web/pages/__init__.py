"""The pages."""

from trapwatch_hub.web.pages import farm, models, review, today, trap

ROUTERS = [part.router for part in (today, trap, review, models, farm)]
