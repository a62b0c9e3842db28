"""Ways to build and to call a pipeline. Run under transformers 4.57.1, this prints pipeline_4_57.json."""

import functools
import json
import warnings
from collections.abc import Iterator

import datasets
import torch
import transformers

TASK, MODEL, SQUAD_2 = (
    "question-answering",
    "distilbert/distilbert-base-cased-distilled-squad",
    "deepset/tinyroberta-squad2",
)
Q, Q2 = "Who repaired the clock?", "When did it stop?"
C = "The clock stopped in March 1923.  Mira Olsen-Bjørnstad repaired it, and MIRA asked for $15."
LONG = " ".join(f"In {1900 + year} the tower was painted." for year in range(12)) + " " + C
ONE, TWO = {"question": Q, "context": C}, {"question": Q2, "context": C}


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return [ONE, TWO][index]


def data_set(records):
    return datasets.Dataset.from_list(records)


def loaded():
    return transformers.AutoModelForQuestionAnswering.from_pretrained(MODEL)


CALLS = """
qa(question=Q, context=C)
qa(Q, C)
qa(ONE)
qa([ONE])
qa([ONE, TWO])
qa((ONE, TWO))
qa(ONE, TWO)
qa([])
qa(iter([ONE, TWO]))
qa(record for record in [ONE, TWO | {"id": 2}])
qa(Rows())
qa(data_set([ONE, TWO]))
qa(X=ONE)
qa(data=[ONE, TWO])
qa({"question": [Q, Q2], "context": [C, C]})
qa({"question": [Q], "context": [C]})
qa(question=[Q], context=[C])
qa(question=[Q, Q2], context=C)
qa(question=[Q, Q2], context=[C, LONG], batch_size=2)
qa(question=[Q, Q2], context=[LONG, C], batch_size=3, top_k=2, max_seq_len=48, num_workers=0)
qa.predict(ONE)
qa.transform([ONE, TWO])
qa(**ONE, top_k=1)
qa(**ONE, top_k=4)
qa(**ONE, topk=2)
qa(**ONE, top_k=4, align_to_words=False)
qa(**ONE, max_answer_len=2)
qa(**ONE, max_answer_len=2, align_to_words=False)
qa(**ONE, max_question_len=2)
qa(**ONE, padding="max_length")
qa(**ONE, handle_impossible_answer=True, top_k=2)
qa(**ONE, unknown_keyword=1)
qa(question=f"  {Q} ", context=f"\\n {C}")
qa(question=Q, context="Mira")
qa(question=Q, context="Mira", top_k=2)
qa(question=Q, context=" ")
qa(question="谁赢了？", context="米拉赢了比赛。", align_to_words=False)
qa(question=Q, context=LONG, max_seq_len=48)
qa(question=Q, context=LONG, max_seq_len=48, doc_stride=0, top_k=3)
qa(question=Q, context=LONG * 4)
qa(question=Q, context=LONG, max_seq_len=48, doc_stride=49)
qa(question=Q, context=[C, C])
qa(question=[Q, Q2], context=[C])
qa([Q, Q2], [C, C])
qa(question=Q)
qa(Q)
qa()
qa(3)
qa(question="", context=C)
qa(question=Q, context="")
qa(question=Q, context=None)
qa({"question": Q})
qa({"question": None, "context": C})
qa(ONE | {"id": 1})
qa(**ONE, top_k=0)
qa(**ONE, max_answer_len=0)
roberta(**ONE, top_k=3)
roberta(**ONE, top_k=3, align_to_words=False)
roberta(question="What colour is the car?", context=C, handle_impossible_answer=True)
roberta(question=Q, context=LONG, max_seq_len=48, handle_impossible_answer=True, top_k=3)
pipeline(TASK, model=MODEL, tokenizer=MODEL, revision="main", token=False, device=-1, framework="pt")(**ONE)
pipeline(TASK, MODEL, device="cpu", batch_size=4, top_k=2, max_answer_len=3, use_fast=True)([ONE, TWO])
pipeline(TASK, MODEL, top_k=2, device=torch.device("cpu"))(**ONE, top_k=1)
pipeline(TASK, model=loaded(), tokenizer=qa.tokenizer)(**ONE)
pipeline(TASK, model=loaded(), tokenizer=MODEL)(**ONE)
pipeline(TASK, model=MODEL, config=MODEL, tokenizer=(MODEL, {"do_lower_case": True}))(**ONE)
pipeline(TASK, model=MODEL, device_map="cpu", model_kwargs={"attn_implementation": "eager"})(**ONE)
str(pipeline(TASK, model=MODEL, dtype=torch.bfloat16).model.dtype)
str(pipeline(TASK, model=MODEL, dtype="float16").dtype)
str(pipeline(TASK, model=MODEL, torch_dtype=torch.bfloat16).model.dtype)
str(pipeline(TASK, model=MODEL, model_kwargs={"torch_dtype": torch.bfloat16}).model.dtype)
[qa.task, qa.device.type, qa.model.config.model_type, qa.tokenizer.cls_token]
pipeline()
pipeline("no-such-task", model=MODEL)
pipeline(TASK, tokenizer=MODEL)
""".strip().splitlines()


@functools.cache
def _names(pipeline):
    return globals() | {
        "pipeline": pipeline,
        "qa": pipeline(TASK, model=MODEL),
        "roberta": pipeline(TASK, model=SQUAD_2),
    }


def outcome(call, pipeline):
    """What the call returns, with an iterator written out, or the class of its error."""
    names = _names(pipeline)
    try:
        with warnings.catch_warnings(action="ignore"):
            result = eval(call, names)
            return {"iterator": list(result)} if isinstance(result, Iterator) else result
    except Exception as error:
        return {"raises": type(error).__name__}


if __name__ == "__main__":
    lines = (f"{json.dumps(call)}: {json.dumps(outcome(call, transformers.pipeline))}" for call in CALLS)
    print("{\n" + ",\n".join(lines) + "\n}")
