package redisstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/redisstore"
)

func ExampleOpen() {
	store, err := redisstore.Open("redis://127.0.0.1:6379")
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	l, err := limiter.New(limiter.Config{
		Name:     "books",
		Limits:   limiter.MustParse("60/minute", "5000/day"),
		Store:    store,
		WhenDown: limiter.LocalShare(4), // this service runs on four machines
	})
	if err != nil {
		log.Fatal(err)
	}
	p, err := l.Allow(context.Background(), "tenant-7")
	fmt.Println(p.Granted, err)
}
