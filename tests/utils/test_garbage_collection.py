import gc
from contextlib import ExitStack

from probkit._utils import garbage_collection


def test_race_with_another_context_exiting_leaves_gc_enabled(monkeypatch):
    original_isenabled = gc.isenabled

    def check_then_close_other_context():
        was_enabled = original_isenabled()
        other_context.close()
        return was_enabled

    with ExitStack() as other_context, monkeypatch.context() as patch:
        other_context.enter_context(garbage_collection.disable_gc())
        patch.setattr(gc, "isenabled", check_then_close_other_context)
        with garbage_collection.disable_gc():
            pass
    is_enabled = gc.isenabled()
    gc.enable()
    assert is_enabled
