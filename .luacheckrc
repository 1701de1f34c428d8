-- Redis runs scripts in Lua 5.1, with these globals added.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "cjson", "struct" }
max_line_length = 130

-- The script names every algorithm's number, and finds this one by comparison.
files["src/fleet/charge.lua"] = { ignore = { "211/TOKEN_BUCKET" } }
