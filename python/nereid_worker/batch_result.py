"""The message that ends a batch: `BatchResult` of crates/backend-worker/src/message.rs."""

from __future__ import annotations

from .channel import Channel, Message
from .errors import pack_error
from .failures import report_batch_failure
from .link import link
from .payload import Payload


class BatchResult:
    """The responses that one `execute` returned, packed to be sent together."""

    def __init__(self) -> None:
        self.responses: list[Message] = []
        self.payload = Payload()

    def send(self, results: Channel) -> None:
        try:
            results.send({"events_sent": link.events_sent(), "responses": self.responses}, self.payload)
        except ConnectionError:
            raise
        except (OSError, MemoryError) as error:
            # There was no room for the tensors, so the server may run each request again, alone.
            failure = {"outputs": [], "error": pack_error(report_batch_failure(error, len(self.responses)))}
            failed = [{**response, **failure, "is_shared": True} for response in self.responses]
            results.send({"events_sent": link.events_sent(), "responses": failed}, Payload())
