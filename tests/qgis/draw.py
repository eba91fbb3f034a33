"""Run by QGIS's own Python. It opens the layers that standard input lists, draws each, and prints what it found.

A layer is a `name`, a `provider`, a `source` and `filters`. Its picture is saved in the current folder.
"""

import json
import os
import sys

from qgis.core import (
    Qgis,
    QgsApplication,
    QgsFillSymbol,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsRectangle,
    QgsVectorLayer,
    QgsWkbTypes,
)
from qgis.PyQt.QtCore import QSize


def painted_pixels(layer, name, extent):
    if QgsWkbTypes.geometryDisplayString(layer.geometryType()) == "Polygon":
        layer.renderer().setSymbol(QgsFillSymbol.createSimple({"color": "red", "outline_color": "red"}))
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setExtent(QgsRectangle(*extent))
    settings.setOutputSize(QSize(500, 400))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    while job.isActive():
        QgsApplication.processEvents()
    image = job.renderedImage()
    image.save(f"{name}.png")
    return sum(image.pixel(x, y) != 0xFFFFFFFF for x in range(500) for y in range(400))


def report(name, provider, source, extent, filters=()):
    layer = QgsVectorLayer(source, name, provider)
    assert layer.isValid(), name
    found = {"fields": layer.fields().names(), "type": QgsWkbTypes.displayString(layer.wkbType())}
    found["rows"] = [dict(zip(found["fields"], map(str, one.attributes()), strict=True)) for one in layer.getFeatures()]
    found["pixels"], found["counts"] = painted_pixels(layer, name, extent), []
    for text in filters:
        assert layer.setSubsetString(text), text
        found["counts"].append(sum(1 for _ in layer.getFeatures()))
    return found


application = QgsApplication([], False)
application.initQgis()
layers = {one["name"]: report(**one) for one in json.load(sys.stdin)}
print(json.dumps({"version": Qgis.QGIS_VERSION_INT, **layers}), flush=True)
os._exit(0)  # QGIS can crash while Python frees its objects.
