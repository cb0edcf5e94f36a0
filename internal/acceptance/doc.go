// Package acceptance tests on RabbitMQ, through the public API, that the router
// never stalls, hoards, harms a neighbour or breaks the order of a key. It has only
// tests. Package simulation tries the same promises in many more combinations.
package acceptance
