package redisbudget

import (
	"cmp"
	"embed"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed *.lua
var luaFiles embed.FS

type scripts struct{ apply, sweep *redis.Script }

// loadScripts gives each a first line, with which a Redis that is out of memory
// refuses a batch before it has written anything.
func loadScripts(source func(name string) string) scripts {
	return scripts{
		apply: redis.NewScript("#!lua\n" + inline(source("apply.lua"))),
		sweep: redis.NewScript("#!lua flags=allow-oom\n" + inline(source("sweep.lua"))),
	}
}

var (
	includes  = regexp.MustCompile(`--include \S+`)
	constants = regexp.MustCompile(`(?m)^local ([A-Z_, ]+) =\s+([\d, ]+)`)
	capitals  = regexp.MustCompile(`\b[A-Z][A-Z_]+\b`)
)

// luaSource returns a file with those that it includes.
func luaSource(name string) string {
	lua, _ := luaFiles.ReadFile(name)
	return includes.ReplaceAllStringFunc(string(lua), func(line string) string { return "\n" + luaSource(strings.Fields(line)[1]) })
}

// inline puts numbers in the place of the capitalised locals that name them, whatever
// their scope. Lua 5.1 has no constants, and each function would have to capture and
// fetch them.
func inline(lua string) string {
	values := map[string]string{}
	for _, m := range constants.FindAllStringSubmatch(lua, -1) {
		numbers := strings.Split(m[2], ",")
		for i, name := range strings.Split(m[1], ", ") {
			values[name] = strings.TrimSpace(numbers[i])
		}
	}
	return capitals.ReplaceAllStringFunc(constants.ReplaceAllString(lua, ""), func(name string) string { return cmp.Or(values[name], name) })
}
