from projection_operator.cache import Cache
from projection_operator.objects import PROJECTION_LABEL, SERVICE

KEY = ("default", "orders")


def service(version, uid="one", name="orders"):
    metadata = {"namespace": "default", "name": name, "labels": {PROJECTION_LABEL: "orders"}}
    return {"kind": "Service", "metadata": metadata | {"uid": uid, "resourceVersion": str(version)}}


def versions(cache):
    return [int(item["metadata"]["resourceVersion"]) for item in cache.labelled(KEY)]


def test_a_late_event_does_not_undo_our_own_write():
    cache = Cache()
    assert [cache.put(service(version)) for version in (10, 9, 10)] == [True, False, False]
    assert versions(cache) == [10]


def test_a_late_listing_does_not_bring_back_what_was_deleted():
    cache = Cache()
    cache.drop(service(12))
    cache.put(service(10))
    assert versions(cache) == []
    cache.put(service(13))  # It had only lost its label.
    assert versions(cache) == [13]


def test_a_late_deletion_does_not_remove_the_successor():
    cache = Cache()
    cache.put(service(20, uid="two"))
    cache.drop(service(12))
    assert versions(cache) == [20]


def test_a_listing_removes_what_it_lacks_unless_that_is_newer():
    cache = Cache()
    cache.put(service(10))
    cache.put(service(30, uid="two", name="other"))
    cache.keep_only(SERVICE, "elsewhere", set(), 20)
    assert versions(cache) == [10, 30]
    cache.keep_only(SERVICE, None, set(), 20)
    assert versions(cache) == [30]
