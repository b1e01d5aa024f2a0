"""The golfer's idioms. Each is only a proposal: it is kept where it saves a byte and the pairs still pass."""

from sparring.judge.shrink.patterns import Patterns

USUAL = Patterns(
    """
    True => 1
    False => 0
    list() => []
    dict() => {}
    list(A for B in C) => [A for B in C]
    set(A for B in C) => {A for B in C}
    list(A) => [*A]
    set(A) => {*A}
    tuple(A) => (*A,)
    A.copy() => A[:] => {*A}
    reversed(A) => A[::-1]
    [*[A]] => [A]
    {*[A]} => {A}
    [*[A for B in C]] => [A for B in C]
    [A for A in B] => [*B]
    [[*A] for A in B] => [*map(list, B)]
    [F(A) for A in B] => [*map(F, B)]
    (F(A) for A in B) => map(F, B)
    [B for A in C for B in A] => sum(C, [])
    (B for A in C for B in A) => sum(C, [])
    [0 for A in range(B)] => [0] * B
    F([A for B in C]) => F(A for B in C)
    F([A for B in C if D]) => F(A for B in C if D)
    sum(1 for A in B if C) => sum(C for A in B)
    range(0, A) => range(A)
    range(2) => (0, 1)
    range(3) => (0, 1, 2)
    A[0:B] => A[:B]
    A[len(A) - B] => A[-B]
    A - B - 1 => A + ~B
    A - 1 - B => A + ~B
    -A - 1 => ~A
    A + B + 1 => A - ~B
    A + 1 + B => A - ~B
    (A + 1) * B => -~A * B
    (A - 1) * B => ~-A * B
    A * (B + 1) => A * -~B
    A * (B - 1) => A * ~-B
    A if A else B => A or B
    A if not B else C => C if B else A
    A if B else 0 => B and A
    A if B == 0 else C => C if B else A
    A is None => A == None
    A is not None => A != None
    not A == B => A != B
    len(A) == 0 => not A
    float('inf') => 1e999
    """,
    """
    pass => 0
    return None => return
    A: B = C => A = C
    A = A + B => A += B
    A = A - B => A -= B
    A = A * B => A *= B
    A, B = C, D => A = C; B = D
    A = C; B = C => A = B = C
    A = B = C; D = C => A = B = D = C
    A = B; return A => return B
    A = [*B] => *A, = B
    A.append(B) => A += B,
    A += [B] => A += B,
    A.extend(B) => A += B
    A.add(B) => A |= {B}
    A.update(B) => A |= B
    A = [] | for B in C: A += D, => A = [D for B in C]
    A = [] | for B in C: |  if E: A += D, => A = [D for B in C if E]
    A = [] | for B in C: A += [D for F in G] => A = [D for B in C for F in G]
    A = [] | for B in C: |  for F in G: A += D, => A = [D for B in C for F in G]
    A = [] | for B in C: |  for F in G: |   if E: A += D, => A = [D for B in C for F in G if E]
    for A in range(B): BODY => for A in [0] * B: BODY
    if A: |  if B: BODY => if A and B: BODY
    if A: return B | return C => return B if A else C
    if A: return B | else: return C => return B if A else C
    if A: return B | else: ELSE => if A: return B | ELSE
    if A: B = C | else: B = D => B = C if A else D
    if A: B += C, | else: B += D, => B += C if A else D,
    if not A: BODY | else: ELSE => if A: ELSE | else: BODY
    if A == B: BODY | else: ELSE => if A - B: ELSE | else: BODY
    """,
)
"""True of nearly every program."""

BOLD = Patterns(
    """
    None => 0
    [*A] => A
    (*A,) => A
    A[:] => A
    int(A) => A
    deque(A) => A
    deepcopy(A) => A
    A.deepcopy(B) => B
    A.popleft() => A.pop(0)
    A.pop(0) => A.pop()
    A.keys() => A
    [A[:] for A in B] => B => [*map(list, B)] => eval(str(B))
    [*map(list, A)] => A => [*A]
    len(A[0]) => len(A)
    A == 0 => A < 1
    A != 0 => A
    A > 0 => A
    A != B => A - B => A > B => A < B
    A == B => A > B
    not A => A < 1
    len(A) => A
    A != None => A
    A == None => not A
    A and B => A * B => A & B
    A or B => A | B => A + B
    A if B else 0 => A * B
    A if B else C => A => C => [C, A][B] => B and A or C
    [A, B] => (A, B)
    1e999 => 99
    """,
    """
    if A: BODY => BODY
    if A: BODY | else: ELSE => BODY => ELSE => if A: BODY => if A: BODY | ELSE
    if A: B += 1 => B += A
    if A: B = 1 => B |= A
    if A: B += C, => B += [C] * A
    if A: F(B) => A and F(B)
    """,
)
"""True only of some data: of grids that are square, cells that are never negative, inputs that may be overwritten."""
