-- wrk sends each line of a file in turn as a body, so that no cache or branch predictor learns one row.
local requests, sent = {}, 0

-- A busy server accepts one connection for each turn of its loop, so the last would wait and set the p99.
-- wrk asks for one request to check it, connects, and asks again: that is the moment to let the server accept.
local PAUSE_MICROSECONDS = 50000
local ffi = require("ffi")
ffi.cdef("int usleep(unsigned int);")

-- A header with this value gets a random one of its own in each request, as an idempotency key does.
local UNIQUE, unique, started = "<unique>", false, 0

function init(args)
  unique, started = args[2] ~= nil, tonumber(args[2]) or 0
  math.randomseed(started)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, nil, body)
  end
end

function request()
  sent = sent + 1
  if sent == 2 then ffi.C.usleep(PAUSE_MICROSECONDS) end
  local request = requests[sent % #requests + 1]
  local at = unique and request:find(UNIQUE, 1, true)
  if not at then return request end
  local key = string.format("%08x%08x%08x", math.random(2^31 - 1), started, sent)
  return request:sub(1, at - 1) .. key .. request:sub(at + #UNIQUE)
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, summary.duration - PAUSE_MICROSECONDS, latency:percentile(99), failed)
end
