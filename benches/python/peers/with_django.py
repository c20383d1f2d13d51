"""A Django project of one view, with no middleware, for gunicorn."""

import numpy as np
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse
from django.urls import path
from mnist import IMAGE_SHAPE, Classifier

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
classify = Classifier()


def predict(request: HttpRequest) -> HttpResponse:
    scores = classify(np.frombuffer(request.body, np.float32).reshape(-1, *IMAGE_SHAPE)).tobytes()
    return HttpResponse(scores, content_type="application/octet-stream", headers={"Content-Length": len(scores)})


urlpatterns = [path("predict", predict), path("health", lambda _: HttpResponse())]
application = get_wsgi_application()
