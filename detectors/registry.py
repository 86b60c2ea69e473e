"""The detectors' names, apart from their code, so that listing them imports nothing."""

DETECTORS = {
    "deepware": "detectors.deepware.detector.DeepWare",
    "multitier": "detectors.multitier.detector.MultiTier",
    "apicalls": "detectors.apicalls.detector.ApiCalls",
}
RECIPES = ("tuned", "paper")
