"""Well-known incidents in real programs, and what a verdict must say to name the root of each."""

from incidents import (go, java, mariadb, memcached, nginx, node, node_runtime, pipelines, postgres,
                       python, redis, tiers)

INCIDENTS = {incident.name: incident
             for program in (redis, pipelines, node, node_runtime, go, java, python, postgres,
                             mariadb, memcached, nginx, tiers)
             for incident in program.INCIDENTS}
