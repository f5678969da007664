import relax_passes as rp
from tests.passes.support import assert_left_alone, assert_rewrites, f32, function, main, module, tensor


def test_unused_chains_and_branches_go():
    body = """
        a = R.exp(x)
        b = a + a
        if flag:
            y = b
        else:
            y = a
        R.abs(x)
    """
    params = {"dataflow": False, "x": f32(4), "flag": tensor("bool")}
    assert_rewrites(rp.RemoveDeadCode(), main(body, **params), main("R.abs(x)", **params))


def test_impure_calls_and_shape_checks_stay():
    body = f"a = R.exp(x); _ = R.call_packed('log', a, ty_args=R.Tuple()); b = R.match_cast(x, {f32(4)}); x"
    assert_left_alone(rp.RemoveDeadCode(), main(body, dataflow=False, pure=False, x=f32("n")))


def test_only_private_functions_that_nothing_calls_go():
    def private(name):
        return function(name, "R.exp(x)", x=f32(4)).replace("@R.function", "@R.function(private=True)")

    kept = [private("used"), function("public", "Module.used(x)", x=f32(4))]
    assert_rewrites(rp.RemoveDeadCode(), module(private("unused"), *kept), module(*kept))
