-- For wrk, with one thread: sends the calls in a file in turn, and checks each answer.
-- A line of the file is: PATH UID ALLOWED BODY.

local calls, expected, thread = {}, {}, nil
sent, right = 0, 0

function setup(only)
  thread = only
end

function init(args)
  for line in io.lines(args[1]) do
    local path, uid, allowed, body = line:match("^(%S+) (%S+) (%S+) (.*)$")
    calls[#calls + 1] = wrk.format("POST", path, { ["Content-Type"] = "application/json" }, body)
    expected[uid] = allowed
  end
end

function request()
  sent = sent + 1
  return calls[sent % #calls + 1]
end

function response(status, _, body)
  local allowed = body:match('"allowed":(%a+)')
  if status == 200 and allowed and allowed == expected[body:match('"uid":"([^"]+)"')] then
    right = right + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"sent":%d,"answered":%d,"right":%d,"failed":%d,"p50_ms":%f,"p99_ms":%f}',
    thread:get("sent"), summary.requests, thread:get("right"),
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
