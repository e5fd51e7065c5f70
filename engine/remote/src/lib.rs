//! Remote warehouses, on Apache Ballista.
