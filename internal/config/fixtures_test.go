package config

import "testing"

func mustParse(t testing.TB, yaml string) *Config {
	t.Helper()
	c, err := Parse("sluice.yaml", []byte(yaml))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, yaml)
	}
	return c
}

func TestEveryStarterLoads(t *testing.T) {
	for _, name := range append(Presets(), "") {
		data, err := Starter(name)
		if err != nil {
			t.Fatal(err)
		}
		mustParse(t, string(data))
	}
}
