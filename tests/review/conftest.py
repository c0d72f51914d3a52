from tests.support.remote import net

__all__ = ["net"]
