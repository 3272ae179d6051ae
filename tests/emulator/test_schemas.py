import datetime
import enum
import json
import uuid
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from tests.emulator.prompts import user


class Colour(enum.Enum):
    RED = "red"


class Tree(pydantic.BaseModel):
    parent: "Tree | None"
    children: "list[Tree]"


class Everything(pydantic.BaseModel):
    tree: Tree
    colour: Colour
    kind: Literal["only"]
    pair: tuple[int, bool]
    when: datetime.datetime
    key: uuid.UUID
    code: str = pydantic.Field(min_length=5)
    initial: str = pydantic.Field(max_length=1)
    share: float = pydantic.Field(gt=0, lt=1)
    dozens: int = pydantic.Field(gt=12, multiple_of=12)
    debt: int = pydantic.Field(lt=0)
    tags: list[str] = pydantic.Field(min_length=1)


def answer(client, schema):
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    reply = client.chat.completions.create(
        model="gpt-6", messages=[user("q")], response_format=shape
    )
    return reply.choices[0].message.content


def test_the_default_reply_satisfies_a_pydantic_model(gpt):
    parsed = Everything.model_validate_json(answer(gpt, Everything.model_json_schema()))
    assert (parsed.tree, parsed.dozens) == (Tree(parent=None, children=[]), 24)


@pytest.mark.parametrize(
    "schema",
    [
        Tree.model_json_schema(),
        {"type": ["integer", "null"], "minimum": 3},
        {"allOf": [{"required": ["a"]}, {"properties": {"a": {"const": 1}}}]},
    ],
)
def test_the_default_reply_satisfies_a_schema(gpt, schema):
    jsonschema.validate(json.loads(answer(gpt, schema)), schema)


@pytest.mark.parametrize("schema", [{"$ref": "#/$defs/gone"}, {"$ref": "#"}, {"type": 7}])
def test_a_broken_schema_is_refused(gpt, schema):
    with pytest.raises(openai.BadRequestError, match="schema: no instance"):
        answer(gpt, schema)
