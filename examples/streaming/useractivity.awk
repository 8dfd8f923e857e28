# Count interactions per user. Input lines are `user<TAB>anything`. Run with `-v step=map` or `-v step=reduce`.
BEGIN {
    FS = "\t"
    for (code = 1; code < 128; code++) number[sprintf("%c", code)] = code
}

step == "map" && $1 != "" {
    hash = 0
    for (at = 1; at <= length($1); at++) hash = (hash * 31 + number[substr($1, at, 1)]) % 1000003
    print hash % ENVIRON["REDUCERS"] "\t" $1
}

step == "reduce" {
    # Appending "" compares as text, so that users 7 and 007 stay apart.
    if (count && $0 "" != user) { print user "\t" count; count = 0 }
    user = $0 ""
    count++
}

END { if (count) print user "\t" count }
