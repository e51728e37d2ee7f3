// Says whether all that a kernel read from Python is as it was. It runs before every call, which
// in Python would cost several percent of a run. guards.py fills these tables, and hands over the
// functions of Python's C API, so that neither its headers nor its library are needed.

using Object = void*;
using Visit = int (*)(Object, void*);

struct Entry { Object dict, key, value; };  // the value is null if the key is absent
struct Contents { int (*traverse)(Object, Visit, void*); Object container, *items; long count; };
struct Answer { Object (*ask)(Object, Object); Object first, second, expected; };
struct Bytes { const void *now, *before; unsigned long size; };

struct Guard {
    Object (*dict_item)(Object, Object);
    int (*compare)(Object, Object, int);
    void (*release)(Object);
    Entry *entries, *entries_end;
    Contents *contents, *contents_end;
    Answer *answers, *answers_end;
    Bytes *bytes, *bytes_end;
};

struct Cursor { Object *next, *end; };

static int differs(Object item, void* state) {
    Cursor* cursor = static_cast<Cursor*>(state);
    return cursor->next == cursor->end || *cursor->next++ != item;
}

extern "C" bool holds(const Guard* guard) {
    for (Entry* e = guard->entries; e != guard->entries_end; e++)
        if (guard->dict_item(e->dict, e->key) != e->value) return false;
    for (Contents* c = guard->contents; c != guard->contents_end; c++) {
        Cursor cursor = {c->items, c->items + c->count};
        if (c->traverse(c->container, differs, &cursor) || cursor.next != cursor.end) return false;
    }
    for (Answer* a = guard->answers; a != guard->answers_end; a++) {
        Object found = a->ask(a->first, a->second);
        const int equal = 2;
        bool is_same = found == a->expected || (found && guard->compare(found, a->expected, equal) == 1);
        guard->release(found);
        if (!is_same) return false;
    }
    for (Bytes* b = guard->bytes; b != guard->bytes_end; b++)
        if (__builtin_memcmp(b->now, b->before, b->size)) return false;
    return true;
}
