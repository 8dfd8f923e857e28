// Count interactions per user. Input lines are `user<TAB>anything`. Run with `map` or `reduce`.
package main

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"log"
	"os"
	"strconv"
	"strings"
)

func main() {
	in, out := bufio.NewScanner(os.Stdin), bufio.NewWriter(os.Stdout)
	in.Buffer(nil, 1<<30)
	if os.Args[1] == "map" {
		reducers, _ := strconv.Atoi(os.Getenv("REDUCERS"))
		for in.Scan() {
			if user, _, _ := strings.Cut(in.Text(), "\t"); user != "" {
				fmt.Fprintf(out, "%d\t%s\n", crc32.ChecksumIEEE([]byte(user))%uint32(reducers), user)
			}
		}
	} else {
		for more := in.Scan(); more; {
			user, count := in.Text(), 0
			for ; more && in.Text() == user; more = in.Scan() {
				count++
			}
			fmt.Fprintf(out, "%s\t%d\n", user, count)
		}
	}
	if err := in.Err(); err != nil {
		log.Fatal(err)
	}
	if err := out.Flush(); err != nil {
		log.Fatal(err)
	}
}
