// `agree` for a program that fills workgroup memory: it borrows the first element of $SPACE, an array of $T.
fn agree_through_$SPACE(thread: i32, value: vec2u) -> vec2u {
  var kept = $T();
  workgroupBarrier();
  if (thread == 0) {
    kept = $SPACE[0];
    $SPACE[0] = $T(value.x);
  }
  let low = workgroupUniformLoad(&$SPACE[0]);
  if (thread == 0) { $SPACE[0] = $T(value.y); }
  let high = workgroupUniformLoad(&$SPACE[0]);
  if (thread == 0) { $SPACE[0] = kept; }
  workgroupBarrier();
  return vec2u(vec4u(low).x, vec4u(high).x);
}
