package redisgate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// Warning says how the server's settings could let a limit be exceeded, or is
// empty. It reads INFO, which managed services allow where they forbid CONFIG;
// a server that will not tell is given the benefit of the doubt. An error means
// that the server could not be reached.
func (s *Store) Warning(ctx context.Context) (string, error) {
	client, err := s.link.client(ctx)
	if err != nil {
		return "", err
	}
	nodes := (*client).Nodes()
	for _, addr := range slices.Sorted(maps.Keys(nodes)) {
		info, err := nodes[addr].Do(ctx, nodes[addr].B().Info().Section("memory").Build()).ToString()
		if _, refused := valkey.IsValkeyErr(err); err != nil && !refused {
			return "", s.link.failed(client, err)
		}
		// Every key has a TTL, so the volatile policies evict them too.
		policy := infoField(info, "maxmemory_policy")
		if policy != "" && policy != "noeviction" && infoField(info, "maxmemory") != "0" {
			return fmt.Sprintf("the server at %s has maxmemory-policy %s: when its memory is full it forgets "+
				"what was spent, and limits can be exceeded; set it to noeviction", addr, policy), nil
		}
	}
	return "", nil
}

func infoField(info, name string) string {
	for line := range strings.Lines(info) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
