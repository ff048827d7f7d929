"""The JSON API. The pages make their changes through it too."""

from trapwatch_hub.web.api import cards, farm, models, review, traps

ROUTERS = [part.router for part in (traps, review, cards, models, farm)]
