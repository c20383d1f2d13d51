"""OpenAI's Python client against the model `smol`: URL TOOL_JSON. Its types are generated from OpenAI's schema."""

import json
import sys
from typing import Literal

import openai
import pydantic

# The client then validates each reply and each chunk against its type.
client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key="none", _strict_response_validation=True)
tool = json.loads(sys.argv[2])
ask = {"model": "smol", "temperature": 0, "messages": [{"role": "user", "content": "What is the capital of France?"}]}


class Trip(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    by_train: bool


chunks = list(client.chat.completions.create(**ask, stream=True, logprobs=True, stream_options={"include_usage": True}))
streamed = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
whole = client.chat.completions.create(**ask, logprobs=True, top_logprobs=2)
assert "Paris" in streamed and whole.choices[0].message.content == streamed
assert chunks[-1].usage == whole.usage

assert isinstance(client.chat.completions.parse(**ask, response_format=Trip).choices[0].message.parsed, Trip)

forced = {**ask, "tools": [tool], "tool_choice": {"type": "function", "function": {"name": "get_weather"}}}
with client.chat.completions.stream(**forced) as stream:
    [choice] = stream.get_final_completion().choices
[call] = choice.message.tool_calls
assert choice.finish_reason == "tool_calls" and json.loads(call.function.arguments).keys() == {"city", "days"}
message = client.chat.completions.create(**forced).choices[0].message
result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Sunny"}
client.chat.completions.create(model="smol", messages=[*ask["messages"], message, result], tools=[tool], max_tokens=2)

completion = client.completions.create(model="smol", prompt="One, two, three,", temperature=0, max_tokens=3, logprobs=1)
assert completion.choices[0].text == " four, five" and completion.choices[0].logprobs.text_offset == [16, 21, 22]

try:
    client.completions.create(model="smol", prompt=" sea" * 9000)
except openai.BadRequestError as error:
    print(error.code)
