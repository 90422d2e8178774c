<project>
  <!-- The jars of the Kafka broker that the tests and benchmarks start. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>driftgrid</groupId>
  <artifactId>kafka-broker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.4.0</version>
    </dependency>
  </dependencies>
</project>
