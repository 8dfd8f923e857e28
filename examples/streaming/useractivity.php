<?php
// Count interactions per user. Input lines are `user<TAB>anything`. Run with `map` or `reduce`.
ob_start(null, 65536);

if ($argv[1] === "map") {
    $reducers = (int) getenv("REDUCERS");
    while (($line = fgets(STDIN)) !== false) {
        $user = explode("\t", rtrim($line, "\r\n"), 2)[0];
        if ($user !== "") {
            echo crc32($user) % $reducers, "\t", $user, "\n";
        }
    }
} else {
    $line = fgets(STDIN);
    while ($line !== false) {
        $user = $line;
        for ($count = 0; $line === $user; $count++) {
            $line = fgets(STDIN);
        }
        echo rtrim($user, "\n"), "\t", $count, "\n";
    }
}
